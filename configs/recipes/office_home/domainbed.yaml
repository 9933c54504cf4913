# DomainBed's protocol on this dataset.
# sagnet-rp sweep -c office_home/domainbed --data.root DIR --methods erm coral --published domainbed --out runs/office_home
base: [pacs/domainbed, office_home]
method: erm
