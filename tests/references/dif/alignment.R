# Alignment of neuroticism over education in bfi.csv by sirt, from lavaan's fits. Usage: Rscript alignment.R
suppressMessages({library(lavaan); library(sirt)})
setwd(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))))
items <- paste0("N", 1:5)
data <- na.omit(read.csv("../../../examples/bfi.csv")[c(items, "education")])
data[items] <- scale(data[items])
levels <- split(data, data$education)
model <- paste("f =~", paste(items, collapse = " + "))
fits <- lapply(levels, function(rows) coef(cfa(model, rows, std.lv = TRUE, meanstructure = TRUE)))
take <- function(names) t(sapply(fits, function(fit) fit[names]))
weights <- matrix(sqrt(sapply(levels, nrow)), length(levels), length(items))
found <- invariance.alignment(take(paste0("f=~", items)), take(paste0(items, "~1")), wgt = weights, meth = 3)
first <- found$pars$psi0[1]
write.csv(data.frame(level = names(levels), mean = found$pars$alpha0 / first, sd = found$pars$psi0 / first), "alignment.csv", row.names = FALSE)
