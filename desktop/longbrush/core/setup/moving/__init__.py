"""Moving the pictures, the models or the library to another folder."""
