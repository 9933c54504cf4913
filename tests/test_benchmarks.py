import torch

from benchmarks.measure import cards_in_use, peak_gb, seconds


def test_clocks_and_peaks_ask_the_chosen_card(monkeypatch):
    asked, chosen = [], torch.device("cuda:1")
    monkeypatch.setattr(torch.accelerator, "synchronize", asked.append)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda card=0: 3e9 * (card in (1, chosen)))
    seconds(lambda: asked.append("work"), chosen)
    assert asked == [chosen, "work", chosen]
    assert (cards_in_use(), peak_gb()) == ([chosen], 3)
