"""A stand-in for nvidia-smi, written from its documentation. It reads its cards anew for every answer.

Usage: fake_nvidia_smi.py STATE.json [nvidia-smi's arguments]. See hardware.py.
"""

import json
import sys
import time


def load():
    with open(sys.argv[1]) as file:
        state = json.load(file)
    while state.get("hang"):
        time.sleep(600)
    if state.get("error"):
        print(state["error"])
        sys.exit(9)
    return state


def option(name):
    words = sys.argv[2:]
    joined = [word.partition("=")[2] for word in words if word.startswith(name + "=")]
    return joined[0] if joined else words[words.index(name) + 1] if name in words else None


def named(card, names):
    return any(
        name in (card["uuid"], str(card["index"]))
        or (card["pci.bus_id"].lower().endswith(name.lower()) and len(name) > 7)
        for name in names
    )


def query(fields):
    if "noheader" not in option("--format"):
        print(", ".join(fields))
    while True:
        state, status = load(), 0
        for card in state["cards"]:
            if option("-i") and not named(card, option("-i").split(",")):
                continue
            if card.get("lost"):
                print(f"Unable to determine the device handle for GPU{card['pci.bus_id'][4:]}: Unknown Error")
                status = 15
                if state.get("stops_at_lost_card"):
                    sys.exit(status)
            else:
                print(", ".join(str(card.get(field, "[N/A]")) for field in fields))
        if not state.get("buffers"):
            sys.stdout.flush()
        if not option("-lms"):
            sys.exit(status)
        time.sleep(int(option("-lms")) / 1000)


def main():
    with open(sys.argv[1] + ".calls", "a") as log:
        print(*sys.argv[2:], file=log)
    state = load()
    if "-L" in sys.argv:
        lines = (f"GPU {card['index']}: {card['name']} (UUID: {card['uuid']})" for card in state["cards"])
        print(state.get("listing") or "\n".join(lines))
    elif "--help-query-gpu" in sys.argv:
        print(state.get("help", ""))
    elif option("--query-compute-apps"):
        for process in state.get("processes", []):
            print(*process, sep=", ")
    elif option("--query-gpu"):
        fields = option("--query-gpu").split(",")
        for field in fields:
            if "help" in state and f'"{field}"' not in state["help"]:
                print(f'Field "{field}" is not a valid field to query.\n')
                sys.exit(2)
        query(fields)
    else:
        sys.exit("Invalid combination of input arguments.")


if __name__ == "__main__":
    main()
