crosstrack_add_module(SRSDP SRSDPLib)
