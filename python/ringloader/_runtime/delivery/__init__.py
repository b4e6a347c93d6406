"""What happens to a finished batch on its way to the trainer: pinning, and the copy to a device."""
