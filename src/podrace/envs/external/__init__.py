"""What all simulators that run as separate programs share: their factory and their process."""
