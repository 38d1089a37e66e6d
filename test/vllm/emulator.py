"""The entry point of a platform on which vLLM runs Kiln's emulator."""


def platform():
    return "emulator_platform.EmulatorPlatform"
