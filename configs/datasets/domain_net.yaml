# DomainNet, from --data.root.
usual: {schedule: long}
data: {name: domain_net, augment: {flip: 0.5}}
