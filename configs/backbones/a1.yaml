# ResNet-18 with timm's a1 weights.
kind: a1
model: {backbone: resnet18.a1_in1k}
