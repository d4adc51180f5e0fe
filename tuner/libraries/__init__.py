"""Other people's libraries, tuned by the same sweep. Each is a folder, which `--library` names.

Nothing imports a folder directly: `tuner.kernels.core.libraries` loads these modules of it when needed.

methods   METHODS, by name, with the library's own choice first. A plan is a request to the library.
measurer  `attach(device, path)` gives the device as "NAME with LIBRARY VERSION", and `LibraryMeasurer`
          measures there.
exports   FORMATS, each a function from a device's results to a file's text; and `summary` for reports.
"""
