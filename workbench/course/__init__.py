"""The course as a whole: readers' copies of the lessons, and the static export."""
