"""Good devices that compute differently from us: stand-ins for them, and the guard that they need."""
