"""Speed, memory and accuracy, each as a ratio to a baseline measured in the same run."""
