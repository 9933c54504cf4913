# DomainBed's protocol on this dataset.
# sagnet-rp sweep -c vlcs/domainbed --data.root DIR --methods erm coral --published domainbed --out runs/vlcs
base: [pacs/domainbed, vlcs]
method: erm
