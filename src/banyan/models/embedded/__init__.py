"""The embedded model: a GGUF file, served by llama.cpp in a process of its own."""
