# ResNet-50 with torchvision's ImageNet weights, which DomainBed uses.
kind: torchvision
model: {backbone: resnet50.tv_in1k}
