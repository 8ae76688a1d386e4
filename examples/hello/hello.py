def main():
    return "Hello from Python!\n"
