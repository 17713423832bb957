# Runs at the first login to a vast.ai box. Prints why its dead-man timer is not armed, or nothing.
HOME=~root
touch ~/.orch-logged-in
# sshd may be up before the onstart script has run.
for _ in 1 2 3 4 5; do [ -s ~/.orch-dead-man ] || sleep 1; done
if [ ! -s ~/.orch-dead-man ]; then
    echo "its onstart script has not run"
else
    read -r timer why <~/.orch-dead-man
    kill -0 "$timer" 2>/dev/null && echo "$why" || echo "its timer is not running"
fi
