"""Scores that a finished run earned later: on further domains, or on another copy of the data. Imports no torch."""

import hashlib
import json
from pathlib import Path

from pydantic import BaseModel, ValidationError

from sagnet_rp.errors import UserError
from sagnet_rp.files.tables import write_json
from sagnet_rp.formats import FORMAT, read_json

FOLDER = "scores"


class FurtherScores(BaseModel):
    """A file in a run's `scores/`. It has only domains that the run did not train on; accuracies are fractions."""

    format: int = FORMAT
    data: str
    """The fingerprint of the dataset that was scored."""
    data_name: str
    """What tables call that dataset: the name of its folder or CSV."""
    target_images: dict[str, int]
    target_scores: dict[str, dict[str, float]]
    finished: str

    def keep(self, run: Path) -> Path:
        """Store them under a name that comes from their content, so that no other scores are replaced."""
        content = json.dumps(self.model_dump(exclude={"finished"}), sort_keys=True)
        path = run / FOLDER / f"{hashlib.sha256(content.encode()).hexdigest()[:12]}.json"
        if not path.exists():
            write_json(path, self.model_dump())
        return path


def read_further_scores(run: Path) -> list[FurtherScores]:
    """The earliest first."""
    found = []
    for path in sorted((run / FOLDER).glob("[!.]*.json")):
        try:
            found.append(FurtherScores.model_validate(read_json(path)))
        except ValidationError as error:
            problem = error.errors()[0]
            raise UserError(f"{path} is not a run's scores: {problem['loc'][0]}: {problem['msg']}") from None
    return sorted(found, key=lambda scores: scores.finished)
