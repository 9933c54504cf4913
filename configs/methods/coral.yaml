# CORAL (Sun and Saenko 2016): the sources' features should share their mean and covariance.
algorithm: coral
