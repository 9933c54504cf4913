# EQRM (Eastwood et al. 2022): a quantile of the sources' risks.
algorithm: eqrm
