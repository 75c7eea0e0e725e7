"""What threads wait for: barriers, mbarriers and commit groups."""
