# ResNet-18 with torchvision's ImageNet weights, which SagNet's authors used.
kind: torchvision
model: {backbone: resnet18.tv_in1k}
