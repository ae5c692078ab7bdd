"""What the window shows, as QObjects. Disk and network work leaves the GUI thread here."""
