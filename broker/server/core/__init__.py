"""What every feature of the station builds on."""
