"""The parts of the GPU check, which `longbrush doctor --host` and `packaging/gpu_check` share."""
