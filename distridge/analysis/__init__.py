"""What a fitted model says: moments, sensitivities, the optimum, the domain and the inverse map."""
