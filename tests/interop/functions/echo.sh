# shellcheck shell=sh
# See flask_echo.py. The runtime sends the output only once the script has ended, and sets no usable PATH.
PATH=/usr/bin:/bin
printf '%s %s' "$REQUEST_METHOD" "$(sha256sum | cut -d ' ' -f 1)"
