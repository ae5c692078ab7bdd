"""One module for each recipe option. Any subclass of `Extension` defined here is used."""
