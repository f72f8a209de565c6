"""Opening and replacing the user's files safely, whatever they hold."""
