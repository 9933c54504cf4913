"""The stages that change a trained model: to a site, by Tent, and by averaging the weights of several runs."""
