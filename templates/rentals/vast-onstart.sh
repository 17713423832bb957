#!/bin/sh
# Runs at every start of a box that orch rented on vast.ai. At most 4048 characters.

# Without this file, vast.ai wraps each login in tmux.
touch ~/.no_auto_tmux

# The dead-man timer. The deadline is absolute, so a restart does not put it off.
# The key is the container's own, and can act on no other instance.
url=@URL@/api/v0/instances/$CONTAINER_ID/
deadline=@DEADLINE@

destroy() {
    if command -v curl >/dev/null; then
        curl -sS -m 30 -X DELETE -H "Authorization: Bearer $CONTAINER_API_KEY" "$url"
    else
        python3 -c 'import os, sys, urllib.request as web
key = {"Authorization": "Bearer " + os.environ["CONTAINER_API_KEY"]}
print(web.urlopen(web.Request(sys.argv[1], headers=key, method="DELETE"), timeout=30).read())' "$url"
    fi
}

(
    trap '' HUP
    while left=$((deadline - $(date +%s))); [ "$left" -gt 0 ]; do
        sleep $((left < 60 ? left : 60))
    done
    # No answer is trusted: a destroy that worked ends this loop with the container.
    while :; do
        destroy
        sleep 4
    done
) </dev/null >~/.orch-dead-man.log 2>&1 &
