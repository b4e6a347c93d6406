"""Plans for torchvision's datasets and transforms. Imported only when one of them is met."""
