"""The learners that Lasso-FQI is compared with, which plan before every episode."""
