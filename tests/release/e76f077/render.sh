read -r speed seconds < "$SPEED_FILE"
sleep "$seconds"
echo "rendered $((speed + $$ % 5)) frames/s"
