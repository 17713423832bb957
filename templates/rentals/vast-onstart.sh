#!/bin/sh
# Runs at every start of a box that orch rented on vast.ai. At most 4048 characters.

# The image may set HOME to another folder than the one that sshd uses.
HOME=~root

# Without this file, vast.ai wraps each login in tmux.
touch ~/.no_auto_tmux

key=@KEY@
# The dead-man timer. The deadline is absolute, so a restart does not put it off.
# The API key is the container's own, and can act on no other instance.
url=@URL@/api/v0/instances/$CONTAINER_ID/
deadline=@DEADLINE@

# vast.ai may never write the key, or write the file with an owner or mode that sshd refuses.
# sshd reads it at each login, so it needs no signal; on some images a HUP ends it.
admit() {
    mkdir -p ~/.ssh
    grep -qsxF "$key" ~/.ssh/authorized_keys || printf '\n%s\n' "$key" >>~/.ssh/authorized_keys
    chown 0:0 ~ ~/.ssh ~/.ssh/authorized_keys
    chmod go-w ~ ~/.ssh ~/.ssh/authorized_keys
}

destroy() {
    if command -v curl >/dev/null; then
        curl -sS -m 30 -X DELETE -H "Authorization: Bearer $CONTAINER_API_KEY" "$url"
    else
        python3 -c 'import os, sys, urllib.request as web
key = {"Authorization": "Bearer " + os.environ["CONTAINER_API_KEY"]}
print(web.urlopen(web.Request(sys.argv[1], headers=key, method="DELETE"), timeout=30).read())' "$url"
    fi
}

admit
(
    trap '' HUP
    while left=$((deadline - $(date +%s))); [ "$left" -gt 0 ]; do
        # vast.ai may rewrite the file at any time. Once orch is in, look rarely, for the benchmark's sake.
        [ -e ~/.orch-logged-in ] && pause=60 || pause=2
        sleep $((left < pause ? left : pause))
        admit
    done
    # No answer is trusted: a destroy that worked ends this loop with the container.
    while :; do
        destroy
        sleep 4
    done
) </dev/null >~/.orch-dead-man.log 2>&1 &

# For vast-check.sh: the timer's process, and why it cannot work.
if [ -z "$CONTAINER_ID" ] || [ -z "$CONTAINER_API_KEY" ]; then
    why="vast.ai gave it no CONTAINER_API_KEY"
elif ! command -v curl >/dev/null && ! command -v python3 >/dev/null; then
    why="its image has neither curl nor python3"
else
    why=
fi
echo "$! $why" >~/.orch-dead-man
