"""The course as a whole: readers' copies of the lessons, their upgrade, replayed cells and the static export."""
