# CORAL (Sun and Saenko 2016): the sources' features should share their mean and covariance.
overlay: true
base: erm
method: coral
algorithm: coral
