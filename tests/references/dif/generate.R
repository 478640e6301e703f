# DIF tests on two_groups.csv by lavaan, with x9 and x10 as anchors. Usage: Rscript generate.R
suppressMessages(library(lavaan))
setwd(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))))
data <- read.csv("../../../examples/two_groups.csv")
items <- paste0("x", 1:10)
studied <- items[1:8]
sum_of <- function(names) paste(names, collapse = " + ")

centred <- scale(data, scale = FALSE)
products <- paste0("p", 1:10)
data[products] <- scale(centred[, items] * centred[, "focal"], scale = FALSE)
with_products <- function(free) {
  model <- c(paste("trait =~", sum_of(items)), paste("both =~", sum_of(products)), paste(items, "~~", products),
             "group =~ 1*focal", "focal ~~ 0*focal", paste(free, "~ group + both"))
  sem(paste(model, collapse = "\n"), data, estimator = "MLM", bad.marker.crit = 0)
}
largest <- with_products(studied)
pi <- sapply(studied, function(item) {
  lavTestLRT(largest, with_products(setdiff(studied, item)), method = "satorra.bentler.2010")[2, "Chisq diff"]
})

# With one binary covariate, the default method is a two-group model with free residual variances.
two_groups <- function(tied, ...) {
  model <- c(sprintf("trait =~ c(NA, NA)*%s + c(a%s, b%s)*%s", items, items, items, items),
             sprintf("%s ~ c(c%s, d%s)*1", items, items, items), "trait ~ c(0, NA)*1", "trait ~~ c(1, NA)*trait",
             ties(c(tied, "x9", "x10")))
  cfa(paste(model, collapse = "\n"), data, group = "focal", ...)
}
ties <- function(names) c(sprintf("a%s == b%s", names, names), sprintf("c%s == d%s", names, names))
largest <- two_groups(c(), information = "observed")
tests <- sapply(studied, function(item) {
  small <- two_groups(item)
  c(lrt = 2 * as.numeric(logLik(largest) - logLik(small)),
    score = lavTestScore(small, release = c(1, 4), univariate = FALSE)$test$X2,
    wald = lavTestWald(largest, paste(ties(item), collapse = "\n"))$stat)
})
write.csv(data.frame(name = studied, round(cbind(t(tests), pi), 5)), "two_groups.csv", row.names = FALSE, quote = FALSE)
