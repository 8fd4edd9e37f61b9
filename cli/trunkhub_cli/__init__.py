"""The `trunkhub` command. It has no Python interface: each command calls a public function."""
