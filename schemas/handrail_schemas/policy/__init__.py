"""Policy files, verdict signatures and checks on secrets, which several services share."""
