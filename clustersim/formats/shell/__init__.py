"""The commands that a Bash script would run, worked out from its text. Nothing is executed."""
