# DomainBed's protocol on this dataset.
# sagnet-rp sweep -c terra_incognita/domainbed --data.root DIR --methods erm coral --published domainbed --out runs/terra_incognita
base: [pacs/domainbed, terra_incognita]
method: erm
