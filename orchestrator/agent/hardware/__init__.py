"""What the machine is (probe/) and what it does during a trial (sensors/)."""
