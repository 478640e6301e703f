"""DIF without known anchors: by averaging over the sets of them, or by alignment."""
