# DomainNet, from --data.root.
usual: {schedule: long}
data: {name: domain_net}
