"""Many streams at once: fleets on all cores or on a GPU, and jobs on any executor."""
