# DomainBed's protocol on this dataset.
# sagnet-rp sweep -c domain_net/domainbed --data.root DIR --methods erm coral --published domainbed --out runs/domain_net
base: [pacs/domainbed, domain_net]
method: erm
trainer: {val_every: 1000, save_every: 1000}
sweep:
  ranges:
    data.per_domain: log:8:32:int
