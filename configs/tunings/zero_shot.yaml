# Nothing learns: the class names go through the text tower. With --data.classes it needs no images.
usual: {method: erm, backbone: clip}
model: {tuning: zero_shot}
