"""Read TFRecord and CIFAR binary files from PyTorch."""
