"""The command that starts a user's own shell, on whatever machine and in whatever image."""

OWN_SHELL = (
    "/bin/sh",
    "-c",
    "case $SHELL in */nologin|*/false) SHELL=;; esac; "
    'for s in "$SHELL" bash sh; do command -v "$s" >/dev/null && exec "$s"; done',
)
