"""Training on several MPI ranks. Nothing here is imported until a binding is given `comm=`."""
