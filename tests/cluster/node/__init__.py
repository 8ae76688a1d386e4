"""Does for a test cluster what a scheduler, a kubelet, a proxy and DNS would, with processes in place of containers."""
