"""Part of the suite on another platform, under an emulator, against that platform's own NumPy."""
