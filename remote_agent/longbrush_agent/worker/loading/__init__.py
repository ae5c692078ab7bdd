"""From files to networks: folders, single files, fp8 and GGUF all take one path."""
